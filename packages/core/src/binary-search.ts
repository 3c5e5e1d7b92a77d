/** Finds by binary search the last item at or before a position. The list is sorted, and has such an item. */
export function lastAtOrBefore<Item>(
  items: readonly Item[],
  getPosition: (item: Item) => number,
  position: number,
): Item {
  let low = 0;
  let high = items.length - 1;
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (getPosition(items[middle]!) <= position) low = middle;
    else high = middle - 1;
  }
  return items[low]!;
}
