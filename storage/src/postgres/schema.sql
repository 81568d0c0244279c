-- Version 1 of the schema. It is created in one transaction.

CREATE TABLE format (version integer NOT NULL);
INSERT INTO format VALUES (1);

CREATE TABLE entries (key bytea PRIMARY KEY, value bytea NOT NULL);
-- Trying to compress each value would cost more than writing it.
ALTER TABLE entries ALTER value SET STORAGE EXTERNAL;

CREATE TABLE nodes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    expires timestamptz NOT NULL,
    serves boolean NOT NULL
);

-- Each node's last group of writes. It is apart from `nodes`, so that a renewal never waits for a write.
CREATE TABLE groups (
    node bigint PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    number bigint NOT NULL DEFAULT 0,
    granted boolean[] NOT NULL DEFAULT '{}'
);

-- A scope without a node is an orphan.
CREATE TABLE scopes (
    scope bytea PRIMARY KEY,
    node bigint REFERENCES nodes ON DELETE SET NULL,
    epoch bigint NOT NULL
);
CREATE INDEX ON scopes (node, scope);

-- A question or its answer, from when it is sent until it is read.
CREATE UNLOGGED TABLE messages (
    recipient bigint NOT NULL,
    asker bigint NOT NULL,
    number bigint NOT NULL,
    is_answer boolean NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (recipient, asker, number, is_answer)
);

-- Carries out a group of steps, each on a scope of its own, and gives for each whether it was granted. It gives
-- NULL if the node's lease has run out. Each write names the position of its step, and a NULL value deletes.
CREATE FUNCTION write_group(
    me bigint, group_number bigint,
    step_kinds text[], step_scopes bytea[], step_epochs bigint[],
    write_steps integer[], write_keys bytea[], write_values bytea[]
) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    last groups;
    holds boolean[];
BEGIN
    -- A scope changes hands only once its node's row is deleted, and this lock keeps that off until we commit.
    PERFORM FROM nodes WHERE id = me AND expires > clock_timestamp() FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    -- A group whose answer was lost is sent again. That waits for the first try, and reads what became of it.
    SELECT * INTO STRICT last FROM groups WHERE node = me FOR UPDATE;
    IF last.number >= group_number THEN
        RETURN last.granted;
    END IF;

    IF 'acquire' = ANY (step_kinds) THEN
        -- Only the insert can wait for another node, and it goes in order. So no two nodes wait for each other.
        INSERT INTO scopes
        SELECT scope, me, epoch FROM unnest(step_kinds, step_scopes, step_epochs) step (kind, scope, epoch)
        WHERE kind = 'acquire' ORDER BY scope
        ON CONFLICT DO NOTHING;

        UPDATE scopes SET node = me, epoch = free.epoch
        FROM (
            SELECT scope, step.epoch
            FROM unnest(step_kinds, step_scopes, step_epochs) step (kind, scope, epoch) JOIN scopes USING (scope)
            WHERE kind = 'acquire' AND (node IS NULL OR (node = me AND scopes.epoch < step.epoch))
            FOR UPDATE OF scopes SKIP LOCKED
        ) free
        WHERE scopes.scope = free.scope;
    END IF;

    SELECT array_agg(
        (SELECT node = me AND epoch = step.epoch FROM scopes WHERE scope = step.scope) IS TRUE ORDER BY position
    )
    INTO holds
    FROM unnest(step_scopes, step_epochs) WITH ORDINALITY step (scope, epoch, position);

    INSERT INTO entries
    SELECT key, value FROM unnest(write_steps, write_keys, write_values) write (step, key, value)
    WHERE holds[step] AND value IS NOT NULL
    ON CONFLICT (key) DO UPDATE SET value = excluded.value;

    DELETE FROM entries WHERE key = ANY (ARRAY(
        SELECT key FROM unnest(write_steps, write_keys, write_values) write (step, key, value)
        WHERE holds[step] AND value IS NULL
    ));

    IF step_kinds && '{release,leave}' THEN
        DELETE FROM scopes WHERE scope = ANY (ARRAY(
            SELECT scope FROM unnest(step_kinds, step_scopes, holds) step (kind, scope, held)
            WHERE held AND kind = 'release'
        ));
        UPDATE scopes SET node = NULL WHERE scope = ANY (ARRAY(
            SELECT scope FROM unnest(step_kinds, step_scopes, holds) step (kind, scope, held)
            WHERE held AND kind = 'leave'
        ));
    END IF;

    UPDATE groups SET number = group_number, granted = holds WHERE node = me;
    RETURN holds;
END
$$;
