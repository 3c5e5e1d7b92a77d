// PostgreSQL into DuckDB, against psql's \copy to a file and DuckDB's read of it. It starts a server of its own on this machine.
//
//   node bench/sql/run.mjs [--rows 2000000] [--runs 3]
import { execFileSync, spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { server, startServers } from '../../test/services/support/servers.mjs';
import { defaultEnvironment, median, script } from '../measure.mjs';
import { events, wide } from './tables.mjs';

const { values } = parseArgs({
  options: { rows: { type: 'string', default: '2000000' }, runs: { type: 'string', default: '3' } },
});
const [rows, runs] = [Number(values.rows), Number(values.runs)];
if (!Number.isInteger(rows) || rows < 10 || !Number.isInteger(runs) || runs < 1)
  throw new Error('--rows must be a whole number from 10, and --runs one from 1.');

const servers = await startServers(['postgres']);
const { url, psql } = server('postgres');
const env = { ...defaultEnvironment, DATABASE_URL: url, PSQL: psql };

function runSide(side, table, cwd) {
  const args = ['--require', script('peak-memory.cjs'), script('sql/sides.mjs'), side, table];
  const started = performance.now();
  const { status, output } = spawnSync(process.execPath, args, {
    cwd,
    env,
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'pipe', 'pipe'],
  });
  if (status !== 0) throw new Error(`${side} failed:\n${output[2]}`);
  return {
    seconds: (performance.now() - started) / 1000,
    mebibytes: Number(output[3]) / 2 ** 20,
    printed: output[1].trim(),
  };
}

/** Runs the sides in turns, each into a new database, and gives a function for their medians. */
function compare(sides, table) {
  const samples = Object.fromEntries(sides.map((side) => [side, []]));
  const summaries = new Set();
  for (const side of Array.from({ length: runs }, () => sides).flat()) {
    const folder = mkdtempSync(join(tmpdir(), 'millrace-bench-'));
    try {
      samples[side].push(runSide(side, table, folder));
      if (summaries.add(runSide('summary', table, folder).printed).size > 1)
        throw new Error(`The sides loaded different rows:\n${[...summaries].join('\n')}`);
    } finally {
      rmSync(folder, { recursive: true });
    }
  }
  return (side, figure) => median(samples[side].map((sample) => Number(sample[figure])));
}

try {
  const sizes = { tenth: Math.round(rows / 10), events: rows };
  const input = [
    ...Object.entries(sizes).map(([name, count]) => events(name, count)),
    wide(1500, 2000),
    'VACUUM ANALYZE',
    'CHECKPOINT',
  ].join(';\n');
  execFileSync(psql, [url, '-Xq', '-v', 'ON_ERROR_STOP=1'], { input });

  console.log(
    `Medians of ${runs}, on ${availableParallelism()} cores of ${cpus()[0]?.model} shared with the server, Node ${process.version}\n`,
  );
  console.log('| Rows | psql and DuckDB | Millrace | Millrace ÷ baseline |\n|---|---|---|---|');
  for (const [table, count] of Object.entries(sizes)) {
    const of = compare(['baseline', 'millrace'], table);
    const figures = ['baseline', 'millrace'].map(
      (side) => `${of(side, 'seconds').toFixed(2)} s, ${of(side, 'mebibytes').toFixed(0)} MiB`,
    );
    console.log(
      `| ${count.toLocaleString('en-US')} | ${figures.join(' | ')} | ${(of('millrace', 'seconds') / of('baseline', 'seconds')).toFixed(2)} |`,
    );
  }

  console.log('\n| 1,500 columns | To the first rows | Whole run |\n|---|---|---|');
  const of = compare(['full', 'limited'], 'wide');
  for (const level of ['full', 'limited'])
    console.log(`| '${level}' | ${of(level, 'printed').toFixed(2)} s | ${of(level, 'seconds').toFixed(2)} s |`);
} finally {
  await servers.stop();
}
