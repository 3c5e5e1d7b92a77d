import { defineResource, resource, source, transformer } from 'millrace';
import { concat, defer, of } from 'rxjs';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';

async function* generator(seen: Promise<void>) {
  yield { id: 1 };
  await seen;
  yield { id: 2 };
}

const observable = (seen: Promise<void>) =>
  concat(
    of({ id: 1 }),
    defer(() => seen.then(() => ({ id: 2 }))),
  );

// Each source gives its second row only once the transformer has seen the first.
test.each([generator, observable])('a transformer gets a row while its parent waits: %o', async (rows) => {
  let onSeen = (): void => {};
  const seen = new Promise<void>((resolve) => (onSeen = resolve));
  @source({ name: 'slow' })
  class Slow {
    @resource()
    parents() {
      return rows(seen);
    }
    @transformer({ from: 'parents' })
    children({ id }: { id: number }) {
      onSeen();
      return [{ id }];
    }
  }
  const { pipe } = memoryProject();
  await pipe.run(new Slow());
  expect(await rowsIn(pipe, 'children')).toEqual([{ id: 1 }, { id: 2 }]);
});

test("a transformer's own transformer gets a row while it waits", async () => {
  let onSeen = (): void => {};
  const seen = new Promise<void>((resolve) => (onSeen = resolve));
  const root = defineResource({ name: 'root' }, () => [{ id: 0 }]);
  const parents = defineResource({ name: 'parents', from: root }, () => generator(seen));
  const children = defineResource({ name: 'children', from: parents }, ({ id }) => {
    onSeen();
    return [{ id }];
  });
  const { pipe } = memoryProject();
  await pipe.run(children);
  expect(await rowsIn(pipe, 'children')).toEqual([{ id: 1 }, { id: 2 }]);
});
