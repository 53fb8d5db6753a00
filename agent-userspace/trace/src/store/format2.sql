-- No table of format 1 changes, so a recorder of that format can finish its run.

-- Prompts, turns, calls and their results. The body is JSON. `call` is the call that the process
-- which spoke belongs to, or 0.
CREATE TABLE step (id INTEGER PRIMARY KEY, time INTEGER, kind TEXT, number INTEGER, process INTEGER,
  call INTEGER, body TEXT, tag INTEGER);
CREATE INDEX step_by_number ON step (kind, number);
-- After the event `after_seq`, the events of the process with the id `subject` belong to `call`:
-- 0 for none, and -1 where one was to be expected. `owner` is what its children inherit.
CREATE TABLE cause (id INTEGER PRIMARY KEY, subject INTEGER, after_seq INTEGER, call INTEGER,
  owner INTEGER, tag INTEGER);
CREATE INDEX cause_by_subject ON cause (subject, after_seq);

DROP VIEW events;
CREATE VIEW events AS SELECT
  r.label AS run,
  e.id - (r.id << 36) AS seq,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + e.time) / 1e9, 'unixepoch') AS time,
  k.action AS action,
  coalesce(f.value, '') || e.name AS resource,
  k.decision AS decision,
  k.rules AS rules,
  e.pid AS pid,
  coalesce(p.value, '') AS program,
  e.count AS count,
  nullif(e.process, 0) AS process,
  k.policy AS policy,
  k.marks AS marks,
  k.gained AS gained,
  d.value AS detail,
  (SELECT sha256 FROM program_hash WHERE subject = e.id AND k.action = 'exec') AS sha256,
  (SELECT CASE WHEN call > 0 THEN call END FROM cause
    WHERE subject = (r.id << 36) + e.process AND after_seq < e.id - (r.id << 36) AND id >> 36 = r.id
    ORDER BY after_seq DESC, id DESC LIMIT 1) AS call
FROM run r CROSS JOIN event e ON e.id > r.id << 36 AND e.id < (r.id + 1) << 36
LEFT JOIN ruling k ON k.id = (r.id << 36) + e.ruling
LEFT JOIN string f ON f.id = (r.id << 36) + e.prefix
LEFT JOIN string p ON p.id = (r.id << 36) + e.program
LEFT JOIN string d ON d.id = (r.id << 36) + e.detail;

DROP VIEW processes;
CREATE VIEW processes AS SELECT
  r.label AS run,
  p.id - (r.id << 36) AS process,
  p.pid AS pid,
  nullif(p.parent, 0) AS parent,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + p.time) / 1e9, 'unixepoch') AS started,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + x.time) / 1e9, 'unixepoch') AS ended,
  i.program AS program,
  i.arguments AS arguments,
  i.folder AS folder,
  (SELECT sha256 FROM program_hash WHERE subject = -i.id) AS sha256,
  CASE WHEN x.status & 127 = 0 THEN x.status >> 8 & 255 END AS exit_code,
  nullif(x.status & 127, 0) AS signal,
  (SELECT max(owner) FROM cause WHERE subject = p.id AND owner > 0 AND id >> 36 = r.id) AS call
FROM run r CROSS JOIN process p ON p.id > r.id << 36 AND p.id < (r.id + 1) << 36
LEFT JOIN image i ON i.id = coalesce(
  (SELECT max(id) FROM image
    WHERE process = p.id - (r.id << 36) AND id > r.id << 36 AND id < (r.id + 1) << 36),
  (r.id << 36) + p.image)
LEFT JOIN exit x ON x.id =
  (SELECT max(id) FROM exit
    WHERE process = p.id - (r.id << 36) AND id > r.id << 36 AND id < (r.id + 1) << 36);

CREATE VIEW prompts AS SELECT
  r.label AS run,
  s.number AS prompt,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + s.time) / 1e9, 'unixepoch') AS time,
  nullif(s.process, 0) AS process,
  nullif(s.call, 0) AS parent,
  json_extract(s.body, '$.prompt.text') AS text
FROM run r CROSS JOIN step s ON s.id > r.id << 36 AND s.id < (r.id + 1) << 36 AND +s.kind = 'prompt';

CREATE VIEW turns AS SELECT
  r.label AS run,
  s.number AS turn,
  strftime('%Y-%m-%dT%H:%M:%fZ',
    (r.started + s.time) / 1e9 - json_extract(s.body, '$.turn.microseconds') / 1e6, 'unixepoch') AS started,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + s.time) / 1e9, 'unixepoch') AS ended,
  nullif(s.process, 0) AS process,
  json_extract(s.body, '$.turn.thread.prompt') AS prompt,
  json_extract(s.body, '$.turn.thread.parent') AS parent,
  json_extract(s.body, '$.turn.api') AS api,
  json_extract(s.body, '$.turn.host') AS host,
  json_extract(s.body, '$.turn.model') AS model,
  json_extract(s.body, '$.turn.outcome') AS outcome,
  json_extract(s.body, '$.turn.reason') AS reason,
  json_extract(s.body, '$.turn.tokens.input') AS input_tokens,
  json_extract(s.body, '$.turn.tokens.cache_read') AS cache_read_tokens,
  json_extract(s.body, '$.turn.tokens.cache_write') AS cache_write_tokens,
  json_extract(s.body, '$.turn.tokens.output') AS output_tokens,
  json_extract(s.body, '$.turn.cost') AS cost,
  json_extract(s.body, '$.turn.subscription') AS subscription
FROM run r CROSS JOIN step s ON s.id > r.id << 36 AND s.id < (r.id + 1) << 36 AND +s.kind = 'turn';

CREATE VIEW calls AS SELECT
  r.label AS run,
  s.number AS call,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + s.time) / 1e9, 'unixepoch') AS started,
  (SELECT strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + time) / 1e9, 'unixepoch') FROM step
    WHERE kind = 'result' AND number = s.number AND id > r.id << 36 AND id < (r.id + 1) << 36) AS ended,
  json_extract(s.body, '$.call.turn') AS turn,
  json_extract(s.body, '$.call.thread.prompt') AS prompt,
  json_extract(s.body, '$.call.thread.parent') AS parent,
  json_extract(s.body, '$.call.server') AS server,
  json_extract(s.body, '$.call.tool') AS tool,
  json_extract(s.body, '$.call.arguments') AS arguments,
  json_extract(s.body, '$.call.fate') AS fate
FROM run r CROSS JOIN step s ON s.id > r.id << 36 AND s.id < (r.id + 1) << 36 AND +s.kind = 'call';
