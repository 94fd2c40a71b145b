from django.test import TestCase

from shop.models import Product


class BuyingTests(TestCase):
    def buy(self, key):
        return self.client.post("/buy/teapot", headers={"Idempotency-Key": key})

    def test_a_repeated_request_buys_once(self):
        self.assertEqual(self.buy("a").json(), self.buy("a").json())
        self.assertEqual(Product.objects.get().stock, 2)

    def test_the_shop_does_not_oversell(self):
        self.assertEqual([self.buy(key).status_code for key in "abcd"], [201, 201, 201, 409])
