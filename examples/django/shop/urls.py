import json

from django.conf import settings
from django.db import transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views import View

from .models import Item


def find(pk):
    return get_object_or_404(Item, pk=pk)


def save(item):
    item.save()


if settings.FIXED and settings.CACHING == "cacheops":
    from cacheops import cached_as

    def find(pk):
        @cached_as(Item.objects.filter(pk=pk), keep_fresh=True)
        def load():
            return get_object_or_404(Item, pk=pk)

        return load()


if settings.ATOMIC:
    save = transaction.atomic(save)


class ItemView(View):
    def get(self, request, pk):
        return JsonResponse({"id": pk, "price_cents": find(pk).price_cents})

    def put(self, request, pk):
        item = find(pk)
        item.price_cents = json.loads(request.body)["price_cents"]
        save(item)
        return JsonResponse({"id": pk, "price_cents": item.price_cents})


urlpatterns = [path("items/<int:pk>", ItemView.as_view())]
