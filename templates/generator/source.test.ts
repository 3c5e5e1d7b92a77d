import { testPipeline, testRun } from 'millrace/testing';
import { expect, test } from 'vitest';
import { HelpDeskApi } from './api.js';
import { HelpDesk } from './source.js';

test('loads every page of tickets, with their replies', { timeout: 30_000 }, async () => {
  const { tables } = await testRun(new HelpDesk(new HelpDeskApi()));

  expect(tables.tickets).toMatchObject([{ id: 1 }, { id: 2, reporter__team: 'data' }, { id: 3 }]);
  expect(tables.tickets__labels).toEqual([{ value: 'billing' }, { value: 'bug' }, { value: 'urgent' }]);
  expect(tables.replies).toHaveLength(3);
});

test('a second run repeats no row', { timeout: 30_000 }, async () => {
  const helpDesk = testPipeline();
  const first = await helpDesk.run(new HelpDesk(new HelpDeskApi()));
  const second = await helpDesk.run(new HelpDesk(new HelpDeskApi()));

  expect(second.tables).toEqual(first.tables);
});
