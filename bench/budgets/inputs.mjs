// Input that is small on disk but could be large in memory, under 256Mi.
//
//   node bench/budgets/inputs.mjs brackets|keys SIZE
import { duckdb, filesystem, pipeline, readJsonl } from 'millrace';
import { deepEqual, rejects } from 'node:assert/strict';
import { writeFileSync } from 'node:fs';

const [workload, size] = [process.argv[2], Number(process.argv[3])];
const bench = pipeline({
  name: 'bench',
  destination: duckdb('out.duckdb'),
  workDir: 'work',
  progress: false,
  memoryLimit: '256Mi',
});

function* rowsWithNewKeys() {
  for (let id = 0; id < size; id++) yield { id, [`key${id}`]: id };
}

if (workload === 'brackets') {
  writeFileSync('in.jsonl', `{"id":1}\n${'['.repeat(size)}\n`);
  const rows = filesystem({ bucketUrl: '.', fileGlob: 'in.jsonl' }).pipe(readJsonl());
  await rejects(bench.run(rows, { table: 'items' }), { code: 'LIMIT_EXCEEDED' });
} else {
  await bench.run([{ id: -1 }], { table: 'items' });
  await bench.run(rowsWithNewKeys(), { table: 'items', schemaContract: { columns: 'discard-value' } });
  deepEqual(await bench.query('SELECT count(*) AS count FROM items'), [{ count: size + 1 }]);
}
