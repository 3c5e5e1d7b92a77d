import { expect, onTestFinished, test } from 'vitest';
import { GitHub } from '../../examples/github/source.js';
import { startStandIn } from '../../examples/github/stand-in.js';
import { memoryProject } from '../support/project.js';

test('the github example follows links, and then asks only for what has changed', async () => {
  const api = await startStandIn();
  onTestFinished(() => api.stop());
  const { pipe } = memoryProject();
  const run = async () => {
    await pipe.run(new GitHub({ baseUrl: api.url, owner: 'o', repo: 'r' }));
    const counts = await pipe.query<{ n: number }>(
      'SELECT count(c.id) AS n FROM issues i LEFT JOIN comments c ON c.issue_id = i.id GROUP BY number ORDER BY number',
    );
    return counts.map(({ n }) => n);
  };
  expect(await run()).toEqual([1, 3, 0]);

  api.requests.length = 0;
  Object.assign(api.issues[2], { updated_at: '2025-06-01T00:00:00Z', comments: ['Planned.', 'Done.'] });
  expect(await run()).toEqual([2, 3, 0]);
  expect(api.requests).toEqual([
    expect.stringContaining('since=2025-05-09T07%3A00%3A00Z'),
    '/repos/o/r/issues/1/comments?per_page=100',
  ]);
});
