"""Microsoft's Azure and Foundry, which keep each maker's rules."""

from ctxfold.providers.description import IMAGES, Provider

PROVIDER = Provider(
    name="azure",
    prefixes=("azure", "azure_ai", "azure_openai", "azure-openai", "azure-responses", "foundry"),
    price_list="azure",
    hosts=True,
    refusals={IMAGES: ("too many images in request(.{0,30}(max is|allowed:) {limit})?",)},
)
