from django.contrib import admin

from shop.models import Order, Parcel, Product

admin.site.register(Product, list_display=["name", "stock"])
admin.site.register(Order, list_display=["id", "product", "email"])
admin.site.register(Parcel, list_display=["id", "order"])
