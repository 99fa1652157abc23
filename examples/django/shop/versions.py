"""For cachalot_fixed.yaml: a query's key holds a version, which is read before the query and dropped after a commit."""

from uuid import uuid4

from cachalot.signals import post_invalidation
from cachalot.utils import get_query_cache_key
from django.core.cache import cache
from django.dispatch import receiver


def query_key(compiler):
    return f"{get_query_cache_key(compiler)}:{cache.get_or_set('version', lambda: uuid4().hex, timeout=None)}"


@receiver(post_invalidation)  # This follows the commit only if the write is inside atomic().
def drop_version(**_):
    cache.delete("version")
