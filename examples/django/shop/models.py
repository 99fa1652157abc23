from django.db import models


class Item(models.Model):
    price_cents = models.IntegerField()
