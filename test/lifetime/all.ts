import { testBackfills } from './backfills.js';
import { testChanges } from './changes.js';
import { testCursors } from './cursors.js';
import { testFiles } from './files.js';
import { testKeys } from './keys.js';
import { testReplays } from './replays.js';
import { testRuns } from './runs.js';
import type { Target } from './support.js';
import { testTenants } from './tenants.js';
import { testTransformers } from './transformers.js';
import { testUndo } from './undo.js';

/** Routes differ only before a package is sealed, so most destinations try just one. */
export function testLifetime(target: Target, routes: string[] = ['rows']) {
  testTransformers(target);
  testCursors(target, routes);
  if (!target.remote) testBackfills(target, routes);
  if (!target.remote) testReplays(target);
  if (!target.remote) testUndo(target);
  if (!target.remote) testRuns(target);
  testKeys(target, routes);
  testTenants(target);
  testFiles(target);
  testChanges(target, routes.length > 1 ? [1, 2, 3, 4, 5, 6] : [7, 8]);
}
