"""What a cloud's variables say about the function or the site that this process runs."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_GCP_MARKS = (("K_SERVICE", "FUNCTION_TARGET"), ("FUNCTION_NAME", "GCP_PROJECT"))
_AZURE_MARKS = ("FUNCTIONS_WORKER_RUNTIME", "FUNCTIONS_EXTENSION_VERSION")


def function_name(environ: "Mapping[str, str]") -> str | None:
    """The name of the AWS Lambda, Google Cloud or Azure function, if this is one."""
    names = ["AWS_LAMBDA_FUNCTION_NAME"]
    if any(all(map(environ.get, marks)) for marks in _GCP_MARKS):
        names += ["K_SERVICE", "FUNCTION_NAME"]
    if all(map(environ.get, _AZURE_MARKS)):
        names.append("WEBSITE_SITE_NAME")
    return next(filter(None, map(environ.get, names)), None)


def azure_tags(environ: "Mapping[str, str]") -> dict[str, str]:
    """The tags by which Datadog ties a profile to an Azure App Service site."""

    def read(name: str) -> str:
        return environ.get(name, "").strip()

    if read("DD_AZURE_APP_SERVICES").lower() not in ("1", "t", "true", "y", "yes"):
        return {}
    # The owner is `<subscription>+<group>-<region>webspace`, except on a Flex Consumption plan.
    subscription, _, space = read("WEBSITE_OWNER_NAME").partition("+")
    group = read("DD_AZURE_RESOURCE_GROUP") or read("WEBSITE_RESOURCE_GROUP")
    if not group and read("WEBSITE_SKU") != "FlexConsumption":
        group = space.rpartition("webspace")[0].rpartition("-")[0]
    site = read("WEBSITE_SITE_NAME")
    resource = f"/subscriptions/{subscription}/resourcegroups/{group}/providers/microsoft.web/sites"
    is_function = any(map(read, _AZURE_MARKS))
    tags = {
        "environment.extension_version": read("DD_AAS_DOTNET_EXTENSION_VERSION"),
        "environment.instance_id": read("WEBSITE_INSTANCE_ID"),
        "environment.instance_name": read("COMPUTERNAME")
        or read("WEBSITE_POD_NAME")
        or read("CONTAINER_NAME"),
        "environment.os": read("WEBSITE_OS") or "linux",
        "resource.group": group,
        "resource.id": f"{resource}/{site}".lower() if subscription and group and site else "",
        "site.kind": "functionapp" if is_function else "app",
        "site.name": site,
        "site.type": "function" if is_function else "app",
        "subscription.id": subscription,
    }
    return {f"aas.{key}": value or "unknown" for key, value in tags.items()}
