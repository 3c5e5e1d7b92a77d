// One load of wide rows into Iceberg, on the built package.
//
//   node bench/iceberg/load.mjs ROWS OPTIONS_JSON
import { iceberg, pipeline } from 'millrace';
import { server } from '../../test/services/support/servers.mjs';

const [rows, options] = [Number(process.argv[2]), JSON.parse(process.argv[3])];
const PAGE_ROWS = 200;

let seed = 1;
const draw = (below) => (seed = (seed * 48_271) % 2_147_483_647) % below;
const words = Array.from({ length: 5000 }, () => `word ${draw(2 ** 31).toString(36)}`);

// The shape of `wide` in ../budgets: a quarter text, a quarter fractions, and half whole numbers. One literal makes a row quickly.
const values = ['words[draw(5000)]', 'draw(100000) / 100 + 0.001', 'draw(100000)', 'draw(100000)'];
// oxlint-disable-next-line typescript/no-implied-eval
const rowOf = new Function(
  'words',
  'draw',
  `return (id) => ({ id, ${Array.from({ length: 399 }, (_, at) => `field${at}: ${values[at % 4]}`).join(', ')} })`,
)(words, draw);

function* pages() {
  for (let start = 0; start < rows; start += PAGE_ROWS)
    yield Array.from({ length: Math.min(PAGE_ROWS, rows - start) }, (_, at) => rowOf(start + at));
}

await pipeline({ destination: iceberg(server('seaweedfs')), progress: false, ...options }).run(pages(), {
  table: 'wide',
});
