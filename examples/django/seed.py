"""Creates the table, with as many items as the argument says."""

import os
import sys

import django
from django.apps import apps
from django.core.management import call_command

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()
call_command("migrate", run_syncdb=True, verbosity=0)
Item = apps.get_model("shop.Item")
Item.objects.bulk_create(Item(price_cents=100) for _ in range(int(sys.argv[1])))
