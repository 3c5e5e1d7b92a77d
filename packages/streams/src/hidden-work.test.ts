// `hidden-work.ts` reads private fields of RxJS. If a new version moves them, nothing throws: operators just seem idle,
// and their input is no longer held back. These tests then say which field has moved.
import { concatMap, Observable, Subject, Subscription, type Subscriber } from 'rxjs';
import { describe, expect, test, vi } from 'vitest';
import { HiddenWork } from './hidden-work.js';

const fields = (subscription: Subscription) => subscription as any;

describe("RxJS's private fields", () => {
  test('_finalizers lists what was added to a subscription, and exists before anything is', () => {
    const [parent, child] = [new Subscription(), new Subscription()];
    expect('_finalizers' in child).toBe(true);
    parent.add(child);
    expect(fields(parent)._finalizers).toHaveLength(1);
    expect(fields(parent)._finalizers[0]).toBe(child);
    child.unsubscribe();
    expect(fields(parent)._finalizers).toHaveLength(0);
  });

  test('_parentage is the one parent, or a list of several', () => {
    const [first, second, child] = [new Subscription(), new Subscription(), new Subscription()];
    first.add(child);
    expect(fields(child)._parentage).toBe(first);
    second.add(child);
    expect(fields(child)._parentage).toHaveLength(2);
    expect(fields(child)._parentage[1]).toBe(second);
  });

  test('initialTeardown marks the leaf of a subscription to a Subject, and not a subscriber', () => {
    const subscriber = fields(new Subject().subscribe());
    expect('next' in subscriber).toBe(true);
    expect(subscriber.initialTeardown).toBeUndefined();
    expect(subscriber._finalizers).toEqual([expect.objectContaining({ initialTeardown: expect.any(Function) })]);
  });
});

/** Subscribes to `concatMap(start)`, watched as `OperatorFeed` watches it. */
function watch(start: () => Promise<void> | Observable<unknown>) {
  const work = new HiddenWork();
  let input!: Subscriber<number>;
  const source = new Observable<number>((subscriber) => {
    input = subscriber;
    work.watchInput(subscriber);
  });
  work.watchOutput(source.pipe(concatMap(start)).subscribe());
  work.begin();
  return { work, input };
}

test('an operator is seen to be busy until its promise settles', async () => {
  let finish!: () => void;
  const { work, input } = watch(() => new Promise<void>((resolve) => (finish = resolve)));
  const done = vi.fn();
  expect(work.afterCurrent(done)).toBeUndefined();

  input.next(1);
  expect(work.afterCurrent(done)).toBeTypeOf('function');
  expect(done).not.toHaveBeenCalled();

  finish();
  await vi.waitFor(() => expect(done).toHaveBeenCalledOnce());
  expect(work.afterCurrent(done)).toBeUndefined();
});

test('waiting for a Subject is not work', () => {
  const { work, input } = watch(() => new Subject());
  input.next(1);
  expect(work.afterCurrent(() => {})).toBeUndefined();
});
