-- name: create
insert into amends.tokens (id, secret_sha256, name, scopes, ledgers, created_by, expires_at)
values (%s, %s, %s, %s, %s, %s, now() + %s::float * interval '1 second');

-- name: list
select id, name, scopes, ledgers, created_at, created_by, expires_at, revoked_at
from amends.tokens
where id = coalesce(%s, id)
order by created_at, id;

-- name: revoke
update amends.tokens set revoked_at = now() where id = %s and revoked_at is null;
