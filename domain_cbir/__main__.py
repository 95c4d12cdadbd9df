from domain_cbir.cli import main

main()
