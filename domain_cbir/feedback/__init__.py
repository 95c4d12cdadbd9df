"""Re-ranks from judgements. A learner sees features and verdicts, and never a label."""
