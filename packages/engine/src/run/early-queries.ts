// A resource may start before those ahead of it have committed. If it then queries their tables, it sees old rows.
import { AsyncLocalStorage } from 'node:async_hooks';

/** Resolves when a query on the destination with this id may run. */
type Guard = (destination: string) => Promise<void>;

const guards = new AsyncLocalStorage<Guard>();
let holders = 0;

export interface QueryGuard {
  /** The queries of all that `work` starts, at any depth, go through the guard. */
  readonly run: <Result>(work: () => Result) => Result;
  readonly release: () => void;
}

/** Following async calls slows every promise of the process, so release it as soon as it has no more to do. */
export function guardQueries(guard: Guard): QueryGuard {
  let isHeld = true;
  holders++;
  return {
    run: (work) => guards.run(guard, work),
    release() {
      if (!isHeld) return;
      isHeld = false;
      holders--;
      if (holders === 0) guards.disable();
    },
  };
}

export async function beforeQuery(destination: string): Promise<void> {
  await guards.getStore()?.(destination);
}
