from django.db import migrations


def stock_up(apps, editor):
    apps.get_model("shop", "Product").objects.create(name="teapot", stock=3)


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_initial"),)
    operations = (migrations.RunPython(stock_up, migrations.RunPython.noop),)
