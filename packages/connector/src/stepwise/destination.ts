import type { Abilities, Destination } from '@millrace/core';
import type { OpenStepwise } from './contract.js';
import { Unfinished } from './failures.js';
import { lockLocally } from './local-lock.js';

export interface StepwiseOptions<Step> {
  readonly id: string;
  readonly abilities: Abilities;
  /** It is asked about an error and about each of its causes. */
  isTransient(error: unknown): boolean;
  readonly open: OpenStepwise<Step>;
}

/** A whole destination, out of a journal and of tables that change in steps. */
export function stepwiseDestination<Step>(given: StepwiseOptions<Step>): Destination {
  const { id, abilities, open } = given;
  const isTransient = (error: unknown): boolean =>
    error instanceof Unfinished ||
    given.isTransient(error) ||
    (error instanceof Error && error.cause !== undefined && isTransient(error.cause));
  return {
    id,
    abilities,
    isTransient,
    async connect(options) {
      const { connectStepwise } = await import('./connect.js');
      const unlock = options.access === 'write' ? await lockLocally(id, options) : (): void => {};
      try {
        return await connectStepwise(id, open, options, unlock);
      } catch (error) {
        unlock();
        throw error;
      }
    },
  };
}
