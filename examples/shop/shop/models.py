from django.db import models


class Product(models.Model):
    name = models.SlugField(primary_key=True)
    stock = models.PositiveIntegerField()

    def __str__(self):
        return self.name


class Order(models.Model):
    product = models.ForeignKey(Product, models.PROTECT)
    email = models.EmailField()

    def __str__(self):
        return f"order {self.pk}"


class Parcel(models.Model):
    order = models.ForeignKey(Order, models.PROTECT)

    def __str__(self):
        return f"parcel {self.pk}"
