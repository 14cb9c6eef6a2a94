(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* Admission (load.c): the shaper of exchanges, with a line before the server's anchors. *)
From Pacer.model Require Export Exchanges.

(* A late reply stops the line for `respite`. *)
Record limit := { most : N; interval : N; respite : N }.

(* A flow, and when its reply is due. That is not known until its class has been read. *)
Definition place : Type := N * option N.

Record line := { waiting : list N; places : list place; next_at : N; on_time : list N }.

Definition empty_line := Build_line [] [] 0 [].

Definition is_held now (p : place) := match snd p with Some due => now <? due | None => true end.
Definition running_at now l := N.of_nat (length (filter (is_held now) (places l))).

Fixpoint carry {A B} (f : A -> B) (work : program handoff question A)
    : program handoff question B :=
  match work with
  | Done t => Done (f t)
  | Tell h rest => Tell h (carry f rest)
  | Ask q rest => Ask q (fun a => carry f (rest a))
  end.

Section Line.
  Variables (c : schedule) (L : limit) (t : tunnel) (l : line).

  Definition is_whole t f := turned (go (at_end t Server f)).

  Definition has_turn f :=
    match waiting l with
    | first :: _ => (first =? f) && (running_at (time t) l <? most L) && (next_at l <=? time t)
    | [] => false
    end.

  Definition allowed e :=
    match e with Release Server f => negb (is_whole t f) || has_turn f | _ => true end.

  (* Only an exchange's first late part counts, and only within four idle steps of its anchor. *)
  Definition after_answer f t' :=
    let x := at_end t' Server f in
    match next (tx x) with
    | Some {| p_kind := Late; p_class := Some (k, _) |} =>
        if (k =? exchange (go x)) && existsb (N.eqb f) (on_time l)
        then Build_line (waiting l) (places l)
               (if time t <? anchor (go x) + 4 * idle_step c
                then N.max (next_at l) (time t + respite L) else next_at l)
               (filter (fun g => negb (g =? f)) (on_time l))
        else l
    | _ => l
    end.

  (* The line after an event, which has led to t'. It is made of public things alone. *)
  Definition line_after e t' :=
    match e with
    | Complete Server f =>
        if is_whole t' f && negb (is_whole t f)
        then Build_line (waiting l ++ [f]) (places l) (next_at l) (on_time l) else l
    | Release Server f =>
        if is_whole t f
        then Build_line (tl (waiting l)) ((f, None) :: filter (is_held (time t)) (places l))
               (N.max (next_at l) (time t + 1 - epoch c) + interval L) (f :: on_time l)
        else l
    | Timer f =>
        match timer (go (at_end t Server f)), timer (go (at_end t' Server f)) with
        | Decide _, Off =>
            let due := option_map p_start (next (tx (at_end t' Server f))) in
            Build_line (waiting l)
              (map (fun p => match p with (g, None) => if g =? f then (g, due) else p | _ => p end)
                 (places l))
              (next_at l) (on_time l)
        | _, _ => after_answer f t'
        end
    | Look Server f | Slot Server f _ => after_answer f t'
    | _ => l
    end.
End Line.

Definition admitting c L '((t, l) : tunnel * line) e : program handoff question (tunnel * line) :=
  if allowed L t l e then carry (fun t' => (t', line_after c L t l e t')) (shaper c t e)
  else Done (t, l).
