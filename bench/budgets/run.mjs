// Checks that loads stay within their budgets. See README.md in the folder above.
import { Argument, Command } from 'commander';
import { median } from '../measure.mjs';
import { loadShapes } from './draws.mjs';
import { loadIceberg } from './iceberg.mjs';
import { recordChecks } from './records.mjs';
import { DESTINATIONS, drawShape, HARD_SHAPES, MIB } from './shapes.mjs';
import { inTemporaryFolder, watch, watchScript } from './watch.mjs';

const mib = (bytes) => `${(bytes / MIB).toFixed(bytes < 10 * MIB ? 1 : 0)} MiB`;

/** Runs the variants in turns. Gives the median time of each, and its highest peaks. */
async function compare(runs, workload, variants) {
  const samples = variants.map(() => []);
  for (let run = 0; run < runs; run++)
    for (const [at, [rows, settings]] of variants.entries())
      samples[at].push(await watch(workload, Math.round(rows * options.scale), settings));
  return samples.map((own, at) => {
    const most = (figure) => Math.max(...own.map((sample) => sample[figure]));
    const result = {
      seconds: median(own.map(({ seconds }) => seconds)),
      cpuSeconds: median(own.map(({ cpuSeconds }) => cpuSeconds)),
      memory: most('memoryBytes'),
      scratch: most('scratchBytes'),
      largestFile: most('largestFileBytes'),
    };
    const [rows, settings] = variants[at];
    console.log(
      `  ${Math.round(rows * options.scale).toLocaleString('en-US')} rows, ${JSON.stringify(settings)}: ${result.seconds.toFixed(1)} s, ${result.cpuSeconds.toFixed(1)} s of CPU, memory ${mib(result.memory)}, scratch ${mib(result.scratch)}, largest file ${mib(result.largestFile)}`,
    );
    return result;
  });
}

function check(what, ratio, most) {
  console.log(`  ${what}: ${ratio.toFixed(2)}, at most ${most}${ratio <= most ? '' : '  MISSED'}`);
  if (!(ratio <= most)) process.exitCode = 1;
}

const options = {};

async function checkShapes(shapes) {
  const { into, seeds, tsx } = options;
  const isWanted = ({ destination, seed, memoryMiB }) =>
    into.includes(destination) && (!seeds || seeds.includes(String(seed))) && !(tsx && memoryMiB < 512);
  check('shapes that missed', await loadShapes(shapes.filter(isWanted), { tsx }), 0);
}

const CHECKS = {
  ...recordChecks(check, options),
  async wide() {
    const peaks = (
      await compare(
        1,
        'wide',
        ['128Mi', '2Gi'].map((fileMaxBytes) => [1_000_000, { memoryLimit: '1Gi', fileMaxBytes }]),
      )
    ).map(({ memory }) => memory);
    check('memory ÷ limit', Math.max(...peaks) / (1024 * MIB), 1);
    check('higher peak ÷ lower', Math.max(...peaks) / Math.min(...peaks), 1.2);
  },
  async incompressible() {
    const [load] = await compare(3, 'incompressible', [[100_000, { storageLimit: '64Mi', memoryLimit: '512Mi' }]]);
    check('memory ÷ limit', load.memory / (512 * MIB), 1);
    check('scratch ÷ limit', load.scratch / (64 * MIB), 1);
  },
  async tables() {
    const [chunked, whole] = await compare(5, 'tables', [
      [100_000, {}],
      [100_000, { chunkedLoad: false }],
    ]);
    check("scratch ÷ the largest table's files", chunked.scratch / chunked.largestFile, 1.5);
    check('time ÷ that of one commit', chunked.seconds / whole.seconds, 1.1);
    check('CPU ÷ that of one commit', chunked.cpuSeconds / whole.cpuSeconds, 1.1);
  },
  async growth() {
    const [small, large] = await compare(1, 'orders', [
      [1_000_000, {}],
      [10_000_000, {}],
    ]);
    check('memory at ten times the rows', large.memory / small.memory, 1.25);
    check('time at ten times the rows', large.seconds / small.seconds, 11);
  },
  async hard() {
    const scaled = HARD_SHAPES.map((shape) => ({ ...shape, rows: Math.ceil(shape.rows * options.scale) }));
    await checkShapes(scaled.flatMap((shape) => DESTINATIONS.map((destination) => ({ ...shape, destination }))));
  },
  async inputs() {
    for (const [workload, size] of [
      ['brackets', 10_000_000],
      ['keys', 300_000],
    ]) {
      const args = [workload, String(Math.round(size * options.scale))];
      const { errors, memoryBytes } = await inTemporaryFolder((folder) =>
        watchScript('budgets/inputs.mjs', args, folder),
      );
      if (errors) throw new Error(errors);
      check(`${workload}: memory ÷ limit`, memoryBytes / (256 * MIB), 1);
    }
  },
  async iceberg() {
    const rows = Math.round(10_000_000 * options.scale);
    const { memoryBytes, scratchBytes, counted } = await loadIceberg(rows, {
      memoryLimit: '512Mi',
      storageLimit: '1Gi',
      fileMaxBytes: '2Gi',
    });
    check(`${rows.toLocaleString('en-US')} rows, less those that pyiceberg counts`, Math.abs(rows - counted), 0);
    check('memory ÷ limit', memoryBytes / (512 * MIB), 1);
    check('scratch ÷ limit', scratchBytes / (1024 * MIB), 1);
  },
  async shapes() {
    const { from, draws, scale } = options;
    await checkShapes(Array.from({ length: draws }, (_, at) => drawShape(from + at, scale)));
  },
};

const command = new Command('npm run bench:budgets --')
  .addArgument(new Argument('[checks...]', 'default: all but iceberg').choices(Object.keys(CHECKS)))
  .option('--scale <factor>', 'size of the data', Number, 1)
  .option('--draws <count>', 'how many shapes to draw', Number, 200)
  .option('--from <seed>', 'the first seed', Number, 0)
  .option('--seeds <seeds...>', 'only the shapes with these seeds or names')
  .option('--into <destinations...>', 'only the loads into these destinations', DESTINATIONS)
  .option('--tsx', 'load the shapes under tsx, and only those with 512Mi or more')
  .parse();
Object.assign(options, command.opts());

for (const name of command.args.length > 0 ? command.args : Object.keys(CHECKS).filter((each) => each !== 'iceberg')) {
  console.log(name);
  await CHECKS[name]();
}
