import { expect, it } from 'vitest';
import { findMentionedNames } from './queries.js';

it('finds the tables that a statement names, as whole words in any case and quoting', () => {
  const names = ['orders', 'orders__items', 'order', 'it\'s "odd"', '../up', 'größe'];
  expect(findMentionedNames('SELECT * FROM shop.ORDERS__items', names)).toEqual(['orders__items']);
  expect(findMentionedNames('FROM `orders`, "it\'s ""odd""", "../up", Größe', names)).toEqual([
    'orders',
    'it\'s "odd"',
    '../up',
    'größe',
  ]);
});
