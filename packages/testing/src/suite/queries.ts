import assert from 'node:assert/strict';
import { expectFailure, type SuiteCheck } from './case-context.js';

export const QUERY_CHECKS: readonly SuiteCheck[] = [
  {
    name: "query takes parameters, joins tables and shows Millrace's own",
    async run(context) {
      const pipe = context.pipeline();
      const label = `it's $2 \\ "so"`;
      const { loadIds } = await pipe.run(
        [
          { id: 1, label, tags: ['a', 'b'] },
          { id: 2, label: 'x', tags: ['c'] },
        ],
        { table: 't', incremental: { cursor: 'id' } },
      );
      const joined =
        'SELECT t.id AS id, count(*) AS tags FROM t JOIN "t__tags" AS c ON c._mr_parent_id = t._mr_id WHERE ' +
        't.label = $1 AND t.id < $2 GROUP BY t.id';
      assert.deepEqual(await pipe.query(joined, [label, 5]), [{ id: 1, tags: 2 }]);
      assert.deepEqual(await pipe.query('SELECT load_id, pipeline, resource FROM _mr_loads'), [
        { load_id: loadIds[0], pipeline: 'suite', resource: 't' },
      ]);
      assert.deepEqual(await pipe.query('SELECT load_id, resource FROM _mr_state WHERE pipeline = $1', ['suite']), [
        { load_id: loadIds[0], resource: 't' },
      ]);
      const own = (await context.read((client) => client.describe())).map(({ name }) => name);
      assert.deepEqual(
        ['_mr_loads', '_mr_state'].filter((name) => !own.includes(name)),
        [],
      );
      const arrow = await pipe.queryArrow('SELECT id, label FROM t ORDER BY id');
      assert.deepEqual(
        ['id', 'label'].map(
          (name) => [...(arrow.getChild(name) ?? assert.fail(`The result has no column "${name}".`))] as unknown[],
        ),
        [
          [1n, 2n],
          [label, 'x'],
        ],
      );
      assert.equal((await expectFailure(pipe.query('SELECT * FROM absent'))).code, 'QUERY_FAILED');
    },
  },
];
