// Lets the helpers that write files tell that a dry run has called them, at any depth of the user's code.
import { AsyncLocalStorage } from 'node:async_hooks';

const scope = new AsyncLocalStorage<true>();

export const asDryRun = <Result>(work: () => Result): Result => scope.run(true, work);

export const isInDryRun = (): boolean => scope.getStore() === true;
