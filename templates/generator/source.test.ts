import { duckdb, pipeline } from 'millrace';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { HelpDeskApi } from './api.js';
import { HelpDesk } from './source.js';

test('loads every page of tickets, with their replies', { timeout: 30_000 }, async () => {
  const workDir = await mkdtemp(join(tmpdir(), 'help-desk-'));
  onTestFinished(() => rm(workDir, { recursive: true }));
  const helpDesk = pipeline({ name: 'help_desk', destination: duckdb(join(workDir, 'test.duckdb')), workDir, progress: false });

  const report = await helpDesk.run(new HelpDesk(new HelpDeskApi()));

  expect(report.tables).toEqual({ tickets: { rows: 3 }, tickets__labels: { rows: 3 }, replies: { rows: 3 } });
  expect(await helpDesk.query('SELECT reporter__team FROM tickets WHERE id = 2')).toEqual([{ reporter__team: 'data' }]);
});
