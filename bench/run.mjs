// Compares Millrace with hand-written DuckDB scripts and with dlt. See README.md in this folder.
import { Argument, Command } from 'commander';
import { buildSync } from 'esbuild';
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { resolve } from 'node:path';
import { server, startServers } from '../test/services/support/servers.mjs';
import { chartOf } from './chart.mjs';
import { QUERIES } from './checks.mjs';
import { measure, script } from './measure.mjs';

const WORKLOADS = Object.keys(QUERIES);

const command = new Command('npm run bench --')
  .addArgument(new Argument('[workloads...]', 'default: all').choices(WORKLOADS))
  .option('--runs <count>', 'runs of each side', Number, 3)
  .option('--scale <factor>', 'size of the data, when it has to be made', Number, 1)
  .option('--data <folder>', 'where the data is, or is to be made (default: bench/data/scale-FACTOR)')
  .option('--python <program>', 'a Python that can import dlt', 'python3')
  .option('--no-dlt', 'leave dlt out')
  .option('--dlt-default', 'also run dlt with nothing tuned, which takes minutes')
  .option('--profile <name>', "Millrace's profile, such as resource")
  .option('--chart <file>', 'write the times as an SVG chart')
  .parse();
const options = command.opts();
if (!Number.isInteger(options.runs) || options.runs < 1)
  command.error('error: --runs must be a whole number, 1 or more');
if (!(options.scale > 0)) command.error('error: --scale must be a number above 0');

function ensureData(folder) {
  if (existsSync(folder) && readdirSync(folder).length > 0) return;
  console.error(`Making the data in ${folder}`);
  // Made beside its place and then moved, so that an interrupted run leaves no half set to be measured.
  const partial = `${folder}.partial-${process.pid}`;
  try {
    execFileSync(process.execPath, [script('make-data.mjs'), partial, String(options.scale)], { stdio: 'inherit' });
    renameSync(partial, folder);
  } finally {
    rmSync(partial, { recursive: true, force: true });
  }
}

const resolved = (path) => resolve(process.env.INIT_CWD ?? '.', path);
const data = resolved(options.data ?? script(`data/scale-${options.scale}`));
ensureData(data);
buildSync({ entryPoints: [script('user-code.ts')], outfile: script('data/user-code.mjs'), target: 'node20' });

const workloads = command.args.length > 0 ? command.args : WORKLOADS;
const probe = spawnSync(options.python, ['-c', 'import dlt; print(dlt.__version__)'], {
  encoding: 'utf8',
  env: { ...process.env, RUNTIME__DLTHUB_TELEMETRY: 'false' },
});
const hasDlt = options.dlt && probe.status === 0;
if (options.dlt && !hasDlt)
  console.error(`${options.python} cannot import dlt, so it is left out. Name another Python with --python.`);
const sides = [
  'baseline',
  'millrace',
  ...(hasDlt ? ['dlt'] : []),
  ...(hasDlt && options.dltDefault ? ['dlt-default'] : []),
];
const servers = workloads.includes('postgres') && (await startServers(['postgres']));
const env = servers ? { DATABASE_URL: server('postgres').url, PSQL: server('postgres').psql } : {};

const NAMES = { baseline: 'Baseline', millrace: 'Millrace', dlt: 'dlt tuned', 'dlt-default': 'dlt default' };
const printRow = (cells) =>
  console.log(
    `| ${cells.map((cell, at) => (at === 0 ? cell.padEnd(16) : cell.padStart(at === 1 ? 9 : 19))).join(' | ')} |`,
  );
const headings = [
  'Workload',
  'Rows',
  ...sides.map((side) => NAMES[side]),
  'Millrace ÷ baseline',
  ...(hasDlt ? ['dlt tuned ÷ Millrace'] : []),
];

console.log(
  `Medians of ${options.runs}, on ${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.version}${hasDlt ? `, dlt ${probe.stdout.trim()}` : ''}\n`,
);
printRow(headings);
printRow(headings.map(() => '---'));
const results = [];
for (const workload of workloads) {
  try {
    const result = measure(workload, sides, { ...options, data, env });
    const ratio = (a, b) => (result[a].seconds / result[b].seconds).toFixed(2);
    const figures = sides.map(
      (side) => `${result[side].seconds.toFixed(2)} s, ${(result[side].bytes / 2 ** 20).toFixed(0)} MiB`,
    );
    printRow([
      workload,
      result.rows.toLocaleString('en-US'),
      ...figures,
      ratio('millrace', 'baseline'),
      ...(hasDlt ? [ratio('dlt', 'millrace')] : []),
    ]);
    results.push(result);
  } catch (error) {
    console.error(`${workload} failed: ${error.message}`);
    process.exitCode = 1;
  }
}
if (servers) await servers.stop();
if (options.chart)
  writeFileSync(
    resolved(options.chart),
    chartOf(results, Object.fromEntries(sides.map((side) => [side, NAMES[side]]))),
  );
