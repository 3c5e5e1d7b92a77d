import { filesystem, readCsv } from 'millrace';
import { defineChangeSource } from 'millrace/connector';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';

test.each([
  ['true', 'false'],
  ['Yes', 'no'],
  ['2025-03-01T09:00:00Z', ''],
])('rows with the delete marker %s count as deleted and not as loaded, from a file and as rows', async (gone, kept) => {
  const { write, data } = memoryProject();
  write('a.csv', `id,gone\n1,${gone}\n2,${kept}\n3,${gone}\n`);
  const rows = filesystem({ bucketUrl: data, fileGlob: '*' }).pipe(readCsv());
  const options = { table: 't', writeDisposition: 'merge', primaryKey: 'id', columns: { gone: { hardDelete: true } } };
  for (const input of [rows, rows.map((row) => row)]) {
    const { tables, resources } = await memoryProject().pipe.run(input, options);
    expect([tables.t, resources.t]).toEqual([{ rows: 1 }, { status: 'loaded', deletedRows: 2 }]);
  }
});

test.each(['remove', 'mark'])(
  "a change log's deletes count as deleted and not as loaded, under '%s'",
  async (deletes) => {
    const table = { name: 't', primaryKey: 'id', deletes };
    const changes = [
      { operation: 'insert', table, rows: [{ id: 1 }, { id: 2 }] },
      { operation: 'checkpoint', position: 2 },
    ];
    const log = defineChangeSource({ name: 'log', open: () => ({ read: (at = 0) => changes.slice(at) }) });
    const { pipe } = memoryProject();
    await pipe.run(log);
    changes.push(
      { operation: 'insert', table, rows: [{ id: 3 }] },
      { operation: 'delete', table, rows: [{ id: 2 }] },
      { operation: 'checkpoint', position: 5 },
    );
    const { tables, resources } = await pipe.run(log);
    expect([tables.t, Object.values(resources)]).toEqual([{ rows: 1 }, [{ status: 'loaded', deletedRows: 1 }]]);
  },
);
