from django.db import models


class Photo(models.Model):
    title = models.TextField()
