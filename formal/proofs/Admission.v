(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* A line keeps the rule, and gives a server no more than its load. *)
From Pacer.model Require Import Load.
From Pacer.proofs Require Import Steps OneDoor.

Lemma execute_carry {A B S} (f : A -> B) (F : filler handoff question S) work : forall z values,
  execute F (carry f work) z values =
  let w := execute F work z values in Build_world S (f (shown w)) (hidden w) (door w).
Proof. induction work; cbn; auto. Qed.

Theorem one_plan_one_line c L P T1 T2 up1 up2 A n :
  valid c -> follows c P T1 -> follows c P T2 ->
  shown (run (admitting c L) (start c up1 up2, empty_line) (fillers c T1) A n) =
  shown (run (admitting c L) (start c up1 up2, empty_line) (fillers c T2) A n).
Proof.
  intros Valid (upto1 & Fit1 & Rule1) (upto2 & Fit2 & Rule2).
  set (together (a b : world (tunnel * line) (table stream)) :=
         shown a = shown b /\ door a = door b /\
         invariant c P upto1 T1 (fst (shown a)) (hidden a) /\
         invariant c P upto2 T2 (fst (shown b)) (hidden b)).
  assert (Steps : forall events a b, together a b ->
    together (steps (admitting c L) (fillers c T1) events a)
             (steps (admitting c L) (fillers c T2) events b)).
  { induction events as [|e events IH]; intros a b H; [exact H|]. apply IH.
    destruct H as (E & D & I1 & I2). rewrite <- E, <- D in *. destruct (shown a) as [t l].
    unfold admitting. destruct (allowed L t l e); [|easy]. rewrite !execute_carry.
    destruct (safe_together _ _ _ _ _ _ _ _ (door a) (keeps_any _ _ _ _ Valid Fit1 Rule1 _ _ I1 e)
                (keeps_any _ _ _ _ Valid Fit2 Rule2 _ _ I2 e)) as (E' & Rest).
    split; [|exact Rest]. cbn in E' |- *. now rewrite E'. }
  enough (H : together (run (admitting c L) (start c up1 up2, empty_line) (fillers c T1) A n)
                       (run (admitting c L) (start c up1 up2, empty_line) (fillers c T2) A n))
    by apply H.
  induction n as [|n IH]; cbn [run].
  - do 2 (split; [reflexivity|]). split; now apply invariant_at_start.
  - rewrite (proj1 IH). now apply Steps.
Qed.

Lemma answers_keep_places c L t l f t' : places (after_answer c L t l f t') = places l.
Proof.
  unfold after_answer. destruct (next _) as [[[] ? ? ? [[]|]]|]; try easy. now destruct (_ && _).
Qed.

Lemma line_stays_within c L t l e t' :
  allowed L t l e = true -> N.of_nat (length (places l)) <= most L ->
  N.of_nat (length (places (line_after c L t l e t'))) <= most L.
Proof.
  intros Allowed Within. destruct e as [| | | | | |[]| |[]| | | |[]|[]]; try exact Within;
    unfold allowed, line_after in *; try now rewrite answers_keep_places.
  - now destruct (_ && _).
  - destruct (timer _); try now rewrite answers_keep_places.
    destruct (timer _); try now rewrite answers_keep_places. cbn. now rewrite map_length.
  - destruct (is_whole t f); [|exact Within]. unfold has_turn, running_at in Allowed.
    destruct (waiting l); [discriminate|]. cbn [places length negb orb] in *. lia.
Qed.

Theorem never_over_load {S} c L (F : filler handoff question S) t A n :
  N.of_nat (length (places (snd (shown (run (admitting c L) (t, empty_line) F A n))))) <= most L.
Proof.
  induction n as [|n IH]; [apply N.le_0_l|]. cbn [run].
  revert IH. generalize (run (admitting c L) (t, empty_line) F A n). intro w.
  generalize (A n (shown w)). intro events. revert w.
  induction events as [|e events IH]; intros w H; [exact H|]. apply IH.
  destruct (shown w) as [t0 l]. unfold admitting.
  destruct (allowed L t0 l e) eqn:Allowed; [|exact H].
  rewrite execute_carry. now apply line_stays_within.
Qed.
