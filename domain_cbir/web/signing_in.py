"""Trades the start token, or a name and password, for a cookie."""

import re
from typing import Annotated

from fastapi import APIRouter, Form
from starlette.responses import RedirectResponse, Response

from domain_cbir.web.refusals import Refused
from domain_cbir.web.rendering import page
from domain_cbir.web.workbench import Visit, Visiting, address_of

router = APIRouter(include_in_schema=False)
Typed = Annotated[str, Form(max_length=4096)]
_OWN_PAGE = re.compile(r"(/|(/[\w-]+)+)(\?[\w.~%+=&-]*)?", re.ASCII)


@router.get("/login")
def login_page(visit: Visiting, next: str = "/", token: str | None = None) -> Response:
    if token and visit.bench.access.token:
        return _sign_in(visit, "", token, next)
    return _form(visit, next)


@router.post("/login")
def login(visit: Visiting, name: Typed = "", secret: Typed = "", next: Typed = "/") -> Response:
    return _sign_in(visit, name, secret, next)


@router.post("/logout")
def logout(visit: Visiting) -> Response:
    visit.bench.access.sign_out(visit.request.cookies.get(visit.bench.cookie, ""))
    visit.log("sign out")
    response = RedirectResponse("/login", 303)
    response.delete_cookie(visit.bench.cookie)
    return response


def _sign_in(visit: Visit, name: str, secret: str, wanted: str) -> Response:
    bench, address = visit.bench, address_of(visit.request)
    try:
        user, cookie = bench.access.sign_in(name, secret, address)
    except Refused as refusal:
        # Without the name, since people type their password there by mistake.
        bench.audit.record_once(None, address, "refused", why=str(refusal))
        return _form(visit, wanted, refusal)
    bench.audit.record(user, address, "sign in")
    response = RedirectResponse(wanted if _OWN_PAGE.fullmatch(wanted) else "/", 303)
    response.set_cookie(bench.cookie, cookie, httponly=True, secure=bench.site.has_tls, samesite="lax")
    return response


def _form(visit: Visit, wanted: str, refusal: Refused | None = None) -> Response:
    status, by_token = refusal.status if refusal else 200, bool(visit.bench.access.token)
    return page(visit.request, "login.html", status, next=wanted, by_token=by_token, problem=refusal)
