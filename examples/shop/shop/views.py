from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_POST

import onceward
from onceward.integrations.django import atomic, enqueue
from shop.models import Order, Product


class SoldOut(Exception):
    pass


@atomic(isolation="serializable")
def place_order(name):
    product = get_object_or_404(Product, name=name)
    if not product.stock:
        raise SoldOut
    product.stock -= 1
    product.save()
    order = Order.objects.create(product=product)
    enqueue("shipping", order.pk, key=name)
    return order.pk


@require_POST
def buy(request, name):
    if not (key := request.headers.get("Idempotency-Key")):
        return JsonResponse({"error": "Send an Idempotency-Key header."}, status=400)
    try:
        return JsonResponse({"order": place_order.once(key)(name)}, status=201)
    except SoldOut:
        return JsonResponse({"error": "Sold out."}, status=409)
    except onceward.KeyReused:
        return JsonResponse({"error": "That key belongs to another order."}, status=422)


urlpatterns = [path("buy/<slug:name>", buy)]
