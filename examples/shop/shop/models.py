from django.db import models


class Product(models.Model):
    name = models.CharField(primary_key=True, max_length=50)
    stock = models.PositiveIntegerField()


class Order(models.Model):
    product = models.ForeignKey(Product, models.PROTECT)
    shipped = models.BooleanField(default=False)
