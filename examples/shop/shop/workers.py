import onceward
from onceward.integrations.django import database
from shop.models import Order

worker = onceward.Worker(database())


@worker.handler("shipping")
def ship(message):
    # A message can arrive twice, so the second update must find nothing to do.
    if Order.objects.filter(pk=message.payload, shipped=False).update(shipped=True):
        print(f"Shipped order {message.payload}")
