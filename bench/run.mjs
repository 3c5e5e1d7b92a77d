// Compares Millrace with hand-written DuckDB scripts. See README.md in this folder.
import { Argument, Command } from 'commander';
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { resolve } from 'node:path';
import { QUERIES } from './checks.mjs';
import { measure, script } from './measure.mjs';

const WORKLOADS = Object.keys(QUERIES);

const command = new Command('npm run bench --')
  .addArgument(new Argument('[workloads...]', 'default: all').choices(WORKLOADS))
  .option('--runs <count>', 'runs of each side', Number, 3)
  .option('--scale <factor>', 'size of the data, when it has to be made', Number, 1)
  .option('--data <folder>', 'where the data is, or is to be made (default: bench/data/scale-FACTOR)')
  .parse();
const options = command.opts();
if (!Number.isInteger(options.runs) || options.runs < 1) command.error('error: --runs must be a whole number, 1 or more');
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

const HEADINGS = ['Workload', '     Rows', 'Baseline s', 'Millrace s', 'Time ratio', 'Baseline MiB', 'Millrace MiB', 'Memory ratio'];
const printRow = (cells) => console.log(`| ${cells.map((cell, at) => (at === 0 ? cell.padEnd(8) : cell.padStart(HEADINGS[at].length))).join(' | ')} |`);
const compare = (baseline, millrace, digits) => [baseline.toFixed(digits), millrace.toFixed(digits), (millrace / baseline).toFixed(2)];

const data = resolve(process.env.INIT_CWD ?? '.', options.data ?? script(`data/scale-${options.scale}`));
ensureData(data);

console.log(`Medians of ${options.runs}, on ${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.version}\n`);
printRow(HEADINGS);
printRow(HEADINGS.map((heading) => '-'.repeat(heading.length)));
for (const workload of command.args.length > 0 ? command.args : WORKLOADS) {
  try {
    const { rows, baseline, millrace } = measure(workload, data, options.runs);
    const memory = compare(baseline.bytes / 2 ** 20, millrace.bytes / 2 ** 20, 0);
    printRow([workload, rows.toLocaleString('en-US'), ...compare(baseline.seconds, millrace.seconds, 2), ...memory]);
  } catch (error) {
    console.error(`${workload} failed: ${error.message}`);
    process.exitCode = 1;
  }
}
