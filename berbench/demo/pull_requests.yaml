# The demo repository's history. Each entry is one module, merged with a bug and then fixed.
# `attempt` is a plausible fix that the hidden test rejects.
- name: slugify
  title: Collapse runs of punctuation in slugs
  body: slugify("Tea & Cake!") gives "tea---cake-". It should give "tea-cake".
  source: |
    import re


    def slugify(title):
        return {}
  bug: re.sub(r"[^a-z0-9]", "-", title.lower())
  fix: re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")
  attempt: re.sub(r"[^a-z0-9]+", "-", title.lower())
  kept: slugify("Green Tea") == "green-tea"
  fixed: slugify("Tea & Cake!") == "tea-cake"
- name: page_count
  title: Count the last, partly filled page
  body: page_count(21, 10) gives 2, so the last item is never shown. Full pages must still work.
  source: |
    def page_count(items, per_page):
        return {}
  bug: items // per_page
  fix: -(-items // per_page)
  attempt: items // per_page + 1
  kept: page_count(20, 10) == 2
  fixed: page_count(21, 10) == 3
- name: format_price
  title: Always print two decimals in prices
  body: format_price(505) gives "$5.5" where "$5.05" is meant.
  source: |
    def format_price(cents):
        return {}
  bug: 'f"${cents // 100}.{cents % 100}"'
  fix: 'f"${cents / 100:.2f}"'
  attempt: 'f"${cents // 100}.{cents % 100:<02d}"'
  kept: format_price(1234) == "$12.34"
  fixed: format_price(505) == "$5.05"
- name: discounted
  title: Never discount below zero
  body: A voucher worth more than the basket makes discounted() return a negative total.
  source: |
    def discounted(total, voucher):
        return {}
  bug: total - voucher
  fix: max(0, total - voucher)
  attempt: abs(total - voucher)
  kept: discounted(30, 10) == 20
  fixed: discounted(10, 30) == 0
- name: unique_tags
  title: Keep the order of tags
  body: unique_tags() drops repeats but also sorts. Tags should stay in the order they were given.
  source: |
    def unique_tags(tags):
        return {}
  bug: sorted(set(tags))
  fix: list(dict.fromkeys(tags))
  attempt: list(tags)
  kept: unique_tags(["new", "new"]) == ["new"]
  fixed: unique_tags(["sale", "new", "sale"]) == ["sale", "new"]
- name: average_rating
  title: Rate a product that has no reviews as None
  body: average_rating([]) raises ZeroDivisionError. It should return None.
  source: |
    def average_rating(ratings):
        return {}
  bug: sum(ratings) / len(ratings)
  fix: sum(ratings) / len(ratings) if ratings else None
  attempt: sum(ratings) / max(1, len(ratings))
  kept: average_rating([4, 5]) == 4.5
  fixed: average_rating([]) is None
- name: ships_free
  title: Ship for free from 50, not only above it
  body: The shop promises free shipping "from $50", but ships_free(50) is false.
  source: |
    def ships_free(total):
        return {}
  bug: total > 50
  fix: total >= 50
  attempt: total > 49
  kept: not ships_free(49.5)
  fixed: ships_free(50)
- name: same_email
  title: Ignore case and spaces when comparing addresses
  body: same_email() tells " A@example.com" from "a@example.com", so people get two accounts.
  source: |
    def same_email(first, second):
        return {}
  bug: first == second
  fix: first.strip().lower() == second.strip().lower()
  attempt: first.lower() == second.lower()
  kept: not same_email("a@example.com", "b@example.com")
  fixed: same_email(" A@example.com", "a@example.com")
- name: initials
  title: Allow extra spaces in names
  body: initials("Ada  Lovelace") raises IndexError. It should give "AL".
  source: |
    def initials(name):
        return {}
  bug: '"".join(word[0] for word in name.split(" "))'
  fix: '"".join(word[0] for word in name.split())'
  attempt: '"".join(word[:1] or " " for word in name.split(" "))'
  kept: initials("Alan Turing") == "AT"
  fixed: initials("Ada  Lovelace") == "AL"
- name: in_stock
  title: Sell the last item too
  body: in_stock(3, 3) is false, so nobody can buy all that is left.
  source: |
    def in_stock(wanted, left):
        return {}
  bug: wanted < left
  fix: wanted <= left
  attempt: left > 0
  kept: not in_stock(4, 3)
  fixed: in_stock(3, 3)
- name: masked_card
  title: Show only the last four digits of a card
  body: masked_card() shows the first four digits. Receipts should show the last four, after "****".
  source: |
    def masked_card(number):
        return {}
  bug: '"****" + number[:4]'
  fix: '"****" + number[-4:]'
  attempt: '"****" + number[4:]'
  kept: masked_card("1234").startswith("****")
  fixed: masked_card("111122223333") == "****3333"
- name: cheapest
  title: Compare prices as numbers
  body: cheapest(["10", "9.5"]) gives "10", because it compares the prices as text.
  source: |
    def cheapest(prices):
        return {}
  bug: min(prices)
  fix: min(prices, key=float)
  attempt: min(prices, key=len)
  kept: cheapest(["2", "3"]) == "2"
  fixed: cheapest(["10", "9.5"]) == "9.5"
- name: is_weekend
  title: Do not deliver on Saturdays
  body: Days count from Monday as 0, and is_weekend(5) is false. Saturday is part of the weekend.
  source: |
    def is_weekend(day):
        return {}
  bug: day > 5
  fix: day >= 5
  attempt: day == 5
  kept: is_weekend(6)
  fixed: is_weekend(5)
- name: item_count
  title: Say "1 item", not "1 items"
  body: item_count(1) gives "1 items". An empty basket should still say "0 items".
  source: |
    def item_count(count):
        return {}
  bug: 'f"{count} items"'
  fix: '"1 item" if count == 1 else f"{count} items"'
  attempt: 'f"{count} item" + "s" * (count > 1)'
  kept: item_count(0) == "0 items"
  fixed: item_count(1) == "1 item"
