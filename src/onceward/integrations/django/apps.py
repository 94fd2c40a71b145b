from django.apps import AppConfig


class OncewardConfig(AppConfig):  # type: ignore[misc]
    name = "onceward.integrations.django"
    label = "onceward"
