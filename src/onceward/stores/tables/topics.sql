-- name: subscribe
insert into onceward_subscriptions (topic, queue, created_at) values (:topic, :queue, $now)
on conflict (topic, queue) do nothing returning 1;

-- name: unsubscribe
delete from onceward_subscriptions where topic = :topic and queue = :queue returning 1;

-- name: list_subscriptions
select topic, queue from onceward_subscriptions;

-- name: find_subscribers
$list_subscriptions where topic $in(:topics);

-- name: note_unheard
insert into onceward_unheard (id, topic, published_at) values (:id, :topic, $now) on conflict (id) do nothing;

-- name: find_unheard
select topic from onceward_unheard where topic $in(:topics) and published_at > $after(:since);

-- name: list_unheard
select topic, $age(max(published_at)) from onceward_unheard group by topic;

-- name: list_old_unheard
select $text(id) from onceward_unheard where published_at < $after(:since) order by published_at limit :limit;

-- name: forget_unheard
delete from onceward_unheard where id = :id;
