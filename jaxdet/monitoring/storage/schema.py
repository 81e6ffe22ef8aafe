"""The schema of `monitor.sqlite`. Each script migrates from the format of its index to the next.

The rows of a live camera have a `source_id` of 0. A tally has a `track` only for the verdict
`missing`, and an `event_id` only if it cancels a dismissed event. `quarters` sums the tallies of
each 15 minutes, which divide every time zone's days.
"""

MIGRATIONS = (
    """
CREATE TABLE IF NOT EXISTS events (
    kind, camera, subject, start, end, track, zone, snapshot, id PRIMARY KEY);
CREATE TABLE IF NOT EXISTS tracks (number INTEGER PRIMARY KEY, camera, missing, record);
CREATE TABLE IF NOT EXISTS tallies (
    camera, still, period, item, verdict, amount,
    PRIMARY KEY (camera, still, period, item, verdict));
CREATE TABLE IF NOT EXISTS notes (key PRIMARY KEY, value);
""",
    """
ALTER TABLE events ADD identity;
ALTER TABLE events ADD code;
ALTER TABLE tracks RENAME TO whole_tracks;
CREATE TABLE tracks (number, camera, missing, record);
INSERT INTO tracks SELECT * FROM whole_tracks;
DROP TABLE whole_tracks;
""",
    """
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, camera, file, path, size, fingerprint, drawn, start, status,
    processed_seconds, declared_seconds);
INSERT INTO sources (camera, file, start, status, processed_seconds)
    SELECT camera, camera, min(time), 'complete', max(time) - min(time) FROM (
        SELECT camera, period AS time FROM tallies UNION ALL SELECT camera, start FROM events)
    WHERE NOT EXISTS (SELECT * FROM notes WHERE key = 'live' AND value = 'true')
    GROUP BY camera;
CREATE INDEX sources_by_camera ON sources (camera);

ALTER TABLE events ADD source_id;
ALTER TABLE events ADD file;
UPDATE events
    SET source_id = coalesce((SELECT id FROM sources s WHERE s.camera = events.camera), 0);
ALTER TABLE tracks ADD source_id;
UPDATE tracks
    SET source_id = coalesce((SELECT id FROM sources s WHERE s.camera = tracks.camera), 0);
ALTER TABLE tallies RENAME TO old_tallies;
CREATE TABLE tallies (
    camera, still, period, item, verdict, amount, source_id,
    PRIMARY KEY (camera, still, period, item, verdict, source_id));
INSERT INTO tallies
    SELECT t.*, coalesce(s.id, 0) FROM old_tallies t LEFT JOIN sources s ON s.camera = t.camera;
DROP TABLE old_tallies;
CREATE INDEX events_by_source ON events (source_id);
CREATE INDEX tracks_by_source ON tracks (source_id);
CREATE INDEX tallies_by_source ON tallies (source_id);

CREATE TABLE outbox (channel, message, status, error, destination, not_before, id PRIMARY KEY);
""",
    """
ALTER TABLE tallies RENAME TO old_tallies;
CREATE TABLE tallies (
    camera, still, period, item, verdict, amount, source_id, zone, track, event_id,
    PRIMARY KEY (camera, still, period, item, verdict, source_id, zone, track, event_id));
CREATE TABLE quarters (
    start, camera, zone, item, verdict, still, amount,
    PRIMARY KEY (start, camera, zone, item, verdict, still)) WITHOUT ROWID;
CREATE TRIGGER add_tally AFTER INSERT ON tallies BEGIN
    INSERT INTO quarters VALUES (new.period - new.period % 900,
        new.camera, new.zone, new.item, new.verdict, new.still, new.amount)
    ON CONFLICT (start, camera, zone, item, verdict, still)
    DO UPDATE SET amount = amount + excluded.amount;
END;
CREATE TRIGGER change_tally AFTER UPDATE ON tallies BEGIN
    UPDATE quarters SET amount = amount + new.amount - old.amount
    WHERE (start, camera, zone, item, verdict, still) =
        (old.period - old.period % 900, old.camera, old.zone, old.item, old.verdict, old.still);
END;
CREATE TRIGGER remove_tally AFTER DELETE ON tallies BEGIN
    UPDATE quarters SET amount = amount - old.amount
    WHERE (start, camera, zone, item, verdict, still) =
        (old.period - old.period % 900, old.camera, old.zone, old.item, old.verdict, old.still);
END;
INSERT INTO tallies SELECT *, '(not recorded)', 0, '' FROM old_tallies;
DROP TABLE old_tallies;
CREATE INDEX tallies_by_source ON tallies (source_id);
CREATE INDEX tallies_by_event ON tallies (event_id) WHERE event_id != '';

CREATE INDEX events_by_time ON events (kind, start, id, camera, zone, subject, end);
CREATE INDEX events_by_camera ON events (kind, camera, start, id);
CREATE INDEX events_by_zone ON events (kind, zone, start, id);
CREATE INDEX events_by_subject ON events (kind, subject, start, id);
CREATE INDEX events_by_track ON events (track);
CREATE INDEX events_by_identity ON events (identity COLLATE NOCASE);
CREATE INDEX open_events ON events (camera) WHERE end IS NULL;

CREATE TABLE cases (
    id PRIMARY KEY, kind, stratum, camera, time, track, zone, item, verdict, box, frame,
    source_id, priority, created);
CREATE INDEX cases_by_kind ON cases (kind, id);
CREATE INDEX cases_by_frame ON cases (frame);
CREATE INDEX cases_by_source ON cases (source_id, time);
CREATE TABLE reviews (id PRIMARY KEY, label, reason, time);
CREATE INDEX dismissals ON reviews (id) WHERE label != 'missing';
""",
)
