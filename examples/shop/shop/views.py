from django.core.mail import send_mail
from django.forms import modelform_factory
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

import onceward
from onceward.integrations.django import atomic, enqueue
from shop.models import Order, Product

OrderForm = modelform_factory(Order, fields=["email"])


class SoldOut(Exception):
    pass


@atomic(isolation="serializable")
def place_order(name, email):
    """The stock, the order, the mail and the message commit together, and once."""
    product = get_object_or_404(Product, name=name)
    if not product.stock:
        raise SoldOut
    product.stock -= 1
    product.save()
    order = Order.objects.create(product=product, email=email)
    send_mail(f"Order {order.pk}", f"Thank you for buying a {name}.", None, [email])
    enqueue("shipping", order.pk, key=name)
    return order.pk


@csrf_exempt  # An API that uses no cookie.
@require_POST
def buy(request, name):
    if not 0 < len(key := request.headers.get("Idempotency-Key", "")) <= 100:
        return JsonResponse({"error": "Send an Idempotency-Key of 1 to 100 letters."}, status=400)
    if not (form := OrderForm(request.POST)).is_valid():
        return JsonResponse({"error": form.errors}, status=400)
    try:
        order = place_order.once(key)(name, form.cleaned_data["email"])
    except SoldOut:
        return JsonResponse({"error": "Sold out."}, status=409)
    except onceward.KeyReused:
        return JsonResponse({"error": "That key belongs to another order."}, status=422)
    return JsonResponse({"order": order}, status=201)
