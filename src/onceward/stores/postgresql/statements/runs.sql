-- name: page_runs_of
-- Given `state = :state`, the planner may walk the index of ids through every run, to find none.
$listed_runs where state = any(array[:state]) and name = :name and id > :id order by state, id limit :limit;
