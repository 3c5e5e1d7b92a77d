// States once listed a transformer's cursors themselves: in format version 1, and at first in version 2.
import * as millrace from 'millrace';
import { expect, test } from 'vitest';
import { tempFolder } from '../support/project.js';
import { restoreFixture } from './fixtures.mjs';
import { bank, datasetOf, openPipeline, writeVisits } from './scenario.mjs';
import * as duckdb from './stores/duckdb.mjs';
import * as files from './stores/files.mjs';

const CASES = [duckdb, files].flatMap((store) => [1, 2].map((version) => [store.name, version, store] as const));

test.each(CASES)('%s, format version %d: each cursor carries on, and moves to _mr_seen', async (_, version, store) => {
  const fixture = `cursors_${version}`;
  const place = { folder: tempFolder(), dataset: datasetOf(fixture) };
  const destination = store.destination(millrace, place);
  await restoreFixture(store, fixture, destination, place);
  const pipe: millrace.Pipeline = openPipeline(millrace, destination, place);
  const ids = async (table) => (await pipe.query(`SELECT id FROM ${table} ORDER BY id`)).map(({ id }) => id);
  writeVisits(place.folder, 3);

  // The second run reads what the first has migrated.
  for (const _run of [1, 2]) {
    await pipe.run(bank(millrace, place, 3));
    expect(await ids('entries')).toEqual([11, 12, 13, 21, 22, 23, 31]);
    expect(await ids('receipts')).toEqual([11, 12, 13, 21, 22, 23, 31]);
    expect(await ids('rates')).toEqual(Array.from({ length: 113 }, (_each, id) => id));
    expect(await ids('visits')).toEqual([11, 12, 21, 22, 31, 32]);
  }
  const [{ state }] = await pipe.query<{ state: string }>("SELECT state FROM _mr_state WHERE resource = 'entries'");
  expect(JSON.parse(state)).toMatchObject({ formatVersion: 2 });
  expect(JSON.parse(state).cursor.values).toEqual({});
  expect(await pipe.query("SELECT hash FROM _mr_seen WHERE scope LIKE 'cursor %' ORDER BY scope")).toEqual(
    [3, 1, 1].map((last) => ({ hash: `{"last":${last}}` })),
  );
});
