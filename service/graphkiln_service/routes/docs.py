"""GET /docs: Swagger UI, from files that are installed with the server. FastAPI's own page needs the internet."""

from fastapi import APIRouter
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)
router.mount("/docs/static", StaticFiles(packages=[("fastapi_offline", "static")]))


@router.get("/docs")
async def show_docs() -> HTMLResponse:
    # Relative addresses, so that it also works under a proxy's prefix.
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Graphkiln API",
        swagger_js_url="docs/static/swagger-ui-bundle.js",
        swagger_css_url="docs/static/swagger-ui.css",
        swagger_favicon_url="docs/static/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )
