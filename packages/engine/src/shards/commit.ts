// The second half of a distributed run's `commit` step: commits an assembled package with the code that a local run
// uses. If the workers can write the package's data files, it first hands that work back to them.
import { PipelineError, rootTableName } from '@millrace/core';
import { findObsolete, loadPackage, type LoadDependencies } from '../load/load-package.js';
import { reconcilePackage, type ReconcileDependencies } from '../reconcile/reconcile-package.js';
import type { Manifest } from '../packages/manifest.js';
import type { LoadPackage } from '../packages/store.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import type { SharedStorage } from './documents.js';
import { planExport, type PlannedExport } from './export-plan.js';
import { fetchWhatFits } from './fetch-parts.js';
import type { FinishedExport } from './finished-export.js';
import { withSharedStaging } from './shared-client.js';

type CommitDependencies = ReconcileDependencies & LoadDependencies & Pick<Session, 'emptied'>;

interface CommitOptions {
  /** Whether the caller can have the workers write the data files. */
  readonly mayExport: boolean;
  /** The data files that the workers have written. */
  readonly exported?: FinishedExport;
}

/** Rows that were exported stay in the shared storage, and are fetched only if their files turn out not to fit. */
async function fetchUnexported(
  manifest: Manifest,
  draft: LoadPackage,
  session: CommitDependencies,
  storage: SharedStorage,
  exported: FinishedExport | undefined,
): Promise<Manifest> {
  const wanted = manifest.writes.filter(({ schema }) => !exported?.hasRootTable(schema));
  const fetched = await fetchWhatFits(wanted, draft, session, storage);
  return { ...manifest, writes: manifest.writes.map((write) => fetched[wanted.indexOf(write)] ?? write) };
}

/**
 * Commits the package, or returns the export that is to come first. It is `stale`, and nothing has changed, if another
 * run has moved the state that it started from.
 */
export async function commitShards(
  manifest: Manifest,
  session: CommitDependencies,
  storage: SharedStorage,
  { mayExport, exported }: CommitOptions,
): Promise<'committed' | 'stale' | PlannedExport> {
  const { store, recorder, client, emptied } = session;
  if (manifest.place !== client.place) {
    throw new PipelineError(
      'INVALID_OPTION',
      `One worker connects to ${manifest.place}, and another to ${client.place}. ` +
        `Give every worker the same destination.`,
    );
  }
  if (manifest.writes.length === 0 && manifest.states.length === 0 && !manifest.idempotencyKey) {
    recorder.count(manifest);
    return 'committed';
  }
  const draft = await store.create(manifest.loadId);
  const obsolete = await withRetries(session, manifest.resource, () => findObsolete({ ...draft, manifest }, session));
  if (obsolete === 'superseded') return 'stale';
  if (obsolete === 'committed') recorder.reach(manifest, 'loaded');
  else {
    const planned = mayExport ? await planExport(manifest, draft, session, storage) : undefined;
    if (planned) return planned;
    const loading = { ...session, client: withSharedStaging(storage, client, exported) };
    const fetched = await fetchUnexported(manifest, draft, session, storage, exported);
    const extracted = await store.seal(draft, fetched, 'extracted');
    const normalized = await reconcilePackage(extracted, loading, []);
    await loadPackage(normalized, loading);
  }
  for (const { truncate, schema } of manifest.writes)
    if (truncate) emptied.set(rootTableName(schema).toLowerCase(), `${manifest.source}.${manifest.resource}`);
  return 'committed';
}
