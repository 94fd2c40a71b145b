from django.contrib import admin
from django.urls import path

from onceward.integrations.django.admin import Dashboard, DashboardAdmin

ops = admin.AdminSite("ops")
ops.register(Dashboard, DashboardAdmin)

urlpatterns = [path("admin/", admin.site.urls), path("inside/ops/", ops.urls)]
