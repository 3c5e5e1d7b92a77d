import {
  rootNameOf,
  type DestinationClient,
  type ResourceId,
  type ResourceState,
  type Schema,
  type SeenEntry,
} from '@millrace/core';
import { unitsOf, type Manifest } from './packages/manifest.js';

export const isSameResource = (a: ResourceId, b: ResourceId): boolean =>
  a.source === b.source && a.resource === b.resource;

/** The stored schemas as they will be once `pending` packages load. */
export function schemasAfter(stored: readonly Schema[], pending: readonly Manifest[]): Schema[] {
  const all = [...stored, ...pending.flatMap(({ writes }) => writes.map(({ schema }) => schema))];
  return [...new Map(all.map((schema) => [rootNameOf(schema).toLowerCase(), schema])).values()];
}

export type Records = Pick<DestinationClient, 'readSchemas' | 'readStates' | 'readSeen' | 'readLoads'>;

/** The schemas and state that extraction starts from: the destination's, as they will be once pending packages load. */
export class Catalog {
  private readonly schemas = new Map<string, Schema>();

  private constructor(
    private readonly client: Records,
    private readonly pending: readonly Manifest[],
    schemas: readonly Schema[],
    readonly states: readonly ResourceState[],
  ) {
    for (const schema of schemasAfter(schemas, pending)) this.schemas.set(rootNameOf(schema).toLowerCase(), schema);
  }

  static async read(client: Records, pending: readonly Manifest[]): Promise<Catalog> {
    let states = await client.readStates();
    for (const { loadId, states: changes } of pending) {
      states = [
        ...states.filter((state) => !changes.some((change) => isSameResource(change, state))),
        ...changes.map((change) => ({ ...change, loadId })),
      ];
    }
    return new Catalog(client, pending, await client.readSchemas(), states);
  }

  /** Destinations tell names apart without regard to case. */
  schemaOf(root: string): Schema | undefined {
    return this.schemas.get(root.toLowerCase());
  }

  hasTable(lowerCase: string): boolean {
    return [...this.schemas.values()].some(({ tables }) => tables.some(({ name }) => name.toLowerCase() === lowerCase));
  }

  stateOf(id: ResourceId): ResourceState | undefined {
    return this.states.find((state) => isSameResource(state, id));
  }

  async seenOf(id: ResourceId): Promise<SeenEntry[]> {
    let seen = await this.client.readSeen(id);
    for (const { clearSeen, addSeen } of this.pending.flatMap(({ states }) =>
      states.filter((change) => isSameResource(change, id)),
    )) {
      const cleared = new Set(clearSeen);
      seen = [...(clearSeen === 'all' ? [] : seen.filter(([scope]) => !cleared.has(scope))), ...addSeen];
    }
    return seen;
  }

  async hasCommitted(id: ResourceId, idempotencyKey: string): Promise<boolean> {
    if (
      this.pending.some(
        (manifest) =>
          unitsOf(manifest).some((unit) => isSameResource(unit, id)) && manifest.idempotencyKey === idempotencyKey,
      )
    )
      return true;
    return (await this.client.readLoads({ ...id, idempotencyKey, limit: 1 })).length > 0;
  }
}
