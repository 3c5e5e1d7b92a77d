// The destination's client as the steps of a distributed run load through it.
import type { DestinationClient } from '@millrace/core';
import type { SharedStorage } from './documents.js';
import type { FinishedExport } from './finished-export.js';

/**
 * Wraps a client so that staged files are read from the shared storage instead of the destination's own staging. Its
 * commit is also given the data files that the workers have `exported`.
 */
export function withSharedStaging(
  { files }: SharedStorage,
  client: DestinationClient,
  exported?: FinishedExport,
): DestinationClient {
  return {
    place: client.place,
    staging: files,
    compaction: client.compaction,
    readSchemas: (only) => client.readSchemas(only),
    readStates: (only) => client.readStates(only),
    readSeen: (resource) => client.readSeen(resource),
    readSeenInPages: client.readSeenInPages?.bind(client),
    readLoads: (filter) => client.readLoads(filter),
    commit(load, signal) {
      const writes = load.writes.map((write) => exported?.attachTo(write) ?? write);
      return client.commit({ ...load, writes, isStaged: false }, signal);
    },
    drop: (roots, resources) => client.drop(roots, resources),
    describe: (only) => client.describe(only),
    query: client.query?.bind(client),
    close: () => client.close(),
  };
}
