from django.db import migrations, models


def stock_up(apps, editor):
    apps.get_model("shop", "Product").objects.create(name="teapot", stock=3)


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Product",
            [
                ("name", models.CharField(primary_key=True, max_length=50, serialize=False)),
                ("stock", models.PositiveIntegerField()),
            ],
        ),
        migrations.CreateModel(
            "Order",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("product", models.ForeignKey("shop.Product", models.PROTECT)),
                ("shipped", models.BooleanField(default=False)),
            ],
        ),
        migrations.RunPython(stock_up),
    )
