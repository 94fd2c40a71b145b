"""`manage.py onceward_work` finds this module by its name."""

from django.conf import settings
from django.core.mail import send_mail

from onceward.integrations.django import worker
from shop.models import Order, Parcel

worker().relay("mail", settings.SMTP_URL)


@worker().handler("shipping", transactional=True)
def ship(tx, message):
    """The parcel and the mail commit with the message's removal, so each order gets one of each."""
    order = Order.objects.get(pk=message.payload)
    Parcel.objects.create(order=order)
    send_mail(f"Order {order.pk} has shipped", "It is on its way.", None, [order.email])
