from django.core import mail
from django.test import TestCase

from onceward.integrations.django import database, worker
from onceward.testing import assert_enqueued, drain, inject
from shop.models import Order, Parcel, Product


class BuyingTests(TestCase):
    def buy(self, key, email="ada@example.org"):
        return self.client.post("/buy/teapot", {"email": email}, headers={"Idempotency-Key": key})

    def test_a_repeated_request_buys_once(self):
        self.assertEqual(self.buy("a").json(), self.buy("a").json())
        self.assertEqual(Product.objects.get().stock, 2)

    def test_a_key_is_for_one_order(self):
        self.buy("a")
        self.assertEqual(self.buy("a", "bob@example.org").status_code, 422)

    def test_the_shop_does_not_oversell(self):
        self.assertEqual([self.buy(key).status_code for key in "abcd"], [201, 201, 201, 409])

    def test_an_order_is_confirmed_and_shipped_once_through_a_deadlock(self):
        with inject(database(), "deadlock", at="commit"):
            self.buy("a")
        order = Order.objects.get()
        assert_enqueued(database(), "shipping", order.pk, count=1)
        drain(worker())
        self.assertEqual(Parcel.objects.get().order, order)
        self.assertEqual(
            [sent.subject for sent in mail.outbox],
            [f"Order {order.pk}", f"Order {order.pk} has shipped"],
        )
