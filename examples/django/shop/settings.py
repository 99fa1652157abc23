import os

import dj_database_url

CACHING = os.environ["CACHING"]  # cacheops or cachalot
FIXED = "FIXED" in os.environ
ATOMIC = "ATOMIC" in os.environ

ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = ["shop", CACHING]
DATABASES = {"default": dj_database_url.config(conn_max_age=600)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"]},
}

if CACHING == "cacheops":
    CACHEOPS_REDIS = os.environ["REDIS_URL"]
    CACHEOPS = {"shop.*": {"ops": () if FIXED else "get", "timeout": int(os.environ["TTL_SECONDS"])}}
else:
    CACHES = {
        "default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": os.environ["REDIS_URL"]}
    }
    CACHALOT_TIMEOUT = int(os.environ["TTL_SECONDS"])
    if FIXED:
        CACHALOT_QUERY_KEYGEN = "shop.versions.query_key"
